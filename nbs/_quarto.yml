project:
  type: website
  output-dir: _docs
  resources: [katex]

metadata-files: [nbdev.yml]

format:
  html:
    theme: default
    css: site.css
    toc: true
    html-math-method: { method: katex, url: /katex/ }
    include-in-header:
      text: '<link rel="icon" href="data:,">'

website:
  title: metast
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      - section: Tutorials
        contents: tutorials/*
      - section: The method
        contents:
          - method/overview.ipynb
          - auto: method/0*
      - section: Baselines
        contents: baselines/*
      - section: Cross-View Training
        contents:
          - auto: cvt/0*
          - 24_fit_cvt.ipynb
      - section: Results and speed
        contents:
          - experiments/01_results.ipynb
          - experiments/05_baselines.ipynb
          - experiments/06_ablations.ipynb
          - experiments/07_weights.ipynb
          - experiments/02_studies.ipynb
          - experiments/11_cvt_results.ipynb
          - experiments/03_speed.ipynb
          - experiments/09_paper_rows.ipynb
      - section: Reference
        contents:
          - reference/api.ipynb
          - reference/commands.ipynb
          - reference/settings.ipynb
          - 22_methods.ipynb
          - reference/formats.ipynb
          - 11_folder.ipynb
          - 19_resuming.ipynb
          - 17_report.ipynb
          - reference/limits.ipynb
      - section: Inside the library
        contents:
          - reference/developing.ipynb
          - section: Data
            contents: data/**
          - section: Model
            contents: model/*
          - section: Engine
            contents: engine/*
          - section: From files to a model
            contents:
              - 10_presets.ipynb
              - 12_inputs.ipynb
              - 14_training.ipynb
              - 20_planning.ipynb
              - 21_running.ipynb
              - 16_watching.ipynb
              - 13_tagger.ipynb
              - 18_suggesting.ipynb
              - cvt/10_tasks.ipynb
              - 25_cvt_running.ipynb
              - 23_cvt_model.ipynb
          - section: Benchmarks
            contents:
              - experiments/00_runner.ipynb
              - experiments/08_tables.ipynb
              - experiments/04_timing.ipynb
              - experiments/10_cvt_runner.ipynb
          - section: Commands
            contents:
              - 15_cli.ipynb
              - auto: commands/*
