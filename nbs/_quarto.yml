project:
  type: website
  output-dir: _docs
  resources: [katex]
  post-render: ../nbs/offline.py  # nbdev renders a copy in _proc, without the scripts

metadata-files: [nbdev.yml]

format:
  html:
    theme: default
    css: site.css
    toc: true
    grid: { body-width: 860px, margin-width: 200px }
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
          - method/00_teacher.ipynb
          - method/01_self_training.ipynb
          - method/02_acquisition.ipynb
          - method/03_reweighting.ipynb
          - method/04_algorithm.ipynb
          - method/05_plus.ipynb
          - method/06_differences.ipynb
      - section: Baselines
        contents: baselines/*
      - section: Cross-View Training
        contents:
          - cvt/00_views.ipynb
          - cvt/01_training.ipynb
          - cvt/02_rivals.ipynb
          - cvt/03_parsing.ipynb
          - cvt/04_trees.ipynb
          - cvt/05_multitask.ipynb
          - cvt/06_translation.ipynb
          - cvt/07_beam_search.ipynb
          - cvt/08_transfer.ipynb
          - cvt/09_elmo.ipynb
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
              - commands/00_options.ipynb
              - commands/01_benchmark.ipynb
              - commands/02_cvt.ipynb
