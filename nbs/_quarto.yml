project:
  type: website
  output-dir: _docs

format:
  html:
    theme: default
    toc: true
    # Hides nbdev's "source" links, which lead nowhere until settings.ini has a git_url.
    include-in-header:
      text: '<style>a[href*="/blob/main/"] { display: none; }</style>'

website:
  title: metast
  search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - tutorials/00_own_data.ipynb
      - section: The method
        contents: method/*
      - section: Baselines
        contents: baselines/*
      - section: Cross-View Training
        contents: cvt/*
      - section: Experiments
        contents: experiments/*
      - section: Reference
        contents:
          - 14_training.ipynb
          - 13_tagger.ipynb
          - 24_fit_cvt.ipynb
          - 23_cvt_model.ipynb
          - 15_cli.ipynb
          - 22_methods.ipynb
          - reference/formats.ipynb
          - 19_resuming.ipynb
          - 17_report.ipynb
          - 16_watching.ipynb
          - 18_suggesting.ipynb
          - 10_presets.ipynb
          - 11_folder.ipynb
          - 12_inputs.ipynb
          - 20_planning.ipynb
          - 21_running.ipynb
          - 25_cvt_running.ipynb
          - reference/developing.ipynb
      - section: Commands
        contents: commands/*
      - section: Data
        contents: data/**
      - section: Model
        contents: model/*
      - section: Engine
        contents: engine/*
