project:
  type: website
  output-dir: _docs
  resources: [katex]
  post-render: [../nbs/finish.py, ../nbs/search.py]  # nbdev renders a copy in _proc, without the scripts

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
    include-after-body: [search.html, access.html]

website:
  title: metast
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    # The manual. Any other notebook is listed on the page for contributors, and is not searched.
    contents:
      - index.ipynb
      - section: Tutorials
        contents: tutorials/*
      - section: The method
        contents:
          - method/00_overview.ipynb
          - method/01_teacher.ipynb
          - method/02_self_training.ipynb
          - method/03_acquisition.ipynb
          - method/04_reweighting.ipynb
          - method/05_algorithm.ipynb
          - method/06_committee.ipynb
          - method/07_priming.ipynb
          - method/08_names.ipynb
          - method/09_default.ipynb
          - method/10_adapting.ipynb
          - knowledge/10_trust.ipynb
          - method/11_lists.ipynb
          - method/14_nesting.ipynb
          - method/13_distilling.ipynb
          - method/12_differences.ipynb
      - section: Baselines
        contents: baselines/*
      - section: Cross-View Training
        contents:
          - cvt/00_views.ipynb
          - cvt/01_training.ipynb
          - cvt/02_noise.ipynb
          - cvt/03_parsing.ipynb
          - cvt/04_trees.ipynb
          - cvt/05_multitask.ipynb
          - cvt/06_translation.ipynb
          - cvt/07_beam_search.ipynb
          - cvt/08_transfer.ipynb
          - cvt/09_elmo.ipynb
          - train/09_fit_cvt.ipynb
      - section: Results and speed
        contents:
          - experiments/01_results.ipynb
          - experiments/15_real_text.ipynb
          - experiments/02_paper.ipynb
          - experiments/03_tiny_encoder.ipynb
          - experiments/04_baselines.ipynb
          - experiments/05_ablations.ipynb
          - experiments/06_weights.ipynb
          - experiments/07_knowledge.ipynb
          - experiments/08_calibration.ipynb
          - experiments/09_studies.ipynb
          - experiments/10_cvt_results.ipynb
          - experiments/11_speed.ipynb
          - experiments/12_serving.ipynb
          - experiments/13_paper_rows.ipynb
      - section: Reference
        contents:
          - reference/api.ipynb
          - reference/commands.ipynb
          - reference/settings.ipynb
          - train/00_methods.ipynb
          - reference/formats.ipynb
          - inference/06_folder.ipynb
          - train/runs/01_resuming.ipynb
          - train/report/00_page.ipynb
          - experiments/14_doctor.ipynb
          - reference/limits.ipynb
          - reference/alternatives.ipynb
          - reference/developing.ipynb
