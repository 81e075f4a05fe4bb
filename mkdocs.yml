site_name: jaxmargin
site_description: Margin-based learners as pure JAX functions
use_directory_urls: false # So that the site can be read from a folder.

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from the network.

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
            extensions: [.ci/fence_doctests.py]
            filters: public # Of a module, the names in its __all__.
            inherited_members: true
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: index.md
  - Using the library:
      - A tour of the pure functions: tour.md
      - Derivatives and batches: derivatives.md
      - Choosing a learner: choosing.md
      - Training and writing a learner: learners.md
      - Your own invariance, loss or network: extending.md
      - Data: data.md
      - Holding rows out: holdout.md
      - Runs and model files: files.md
      - The report, and column effects: report.md
      - Exporting to ONNX: export.md
      - scikit-learn estimators: estimators.md
      - Sweeps: sweeps.md
      - Scale: scale.md
  - Methods:
      - Prototypes for tables: prototypes.md
      - Predicting a quantity: regression.md
      - Re-weighting and TVQ: tvq.md
      - Accuracy, certificates and confidence: certificates.md
      - Guarantees: guarantees.md
      - Baselines: baselines.md
      - Max-margin planes: qp.md
      - Trees: trees.md
      - Bounds on a tree's error: bounds.md
      - Streaming PCA by GHA: gha.md
      - Visual search: visual-search.md
  - Measurements:
      - Results: results.md
      - What replicates: replication.md
      - The NIST-3 study: studies/nist3.md
      - The USPS study: studies/usps.md
      - The tree study: studies/trees.md
  - Reference:
      - Public names: api.md
      - jaxmargin: reference/jaxmargin.md
      - jaxmargin.estimators: reference/estimators.md
      - jaxmargin.fitting: reference/fitting.md
      - jaxmargin.learners: reference/learners.md
      - jaxmargin.io: reference/io.md
      - jaxmargin.sweep: reference/sweep.md
      - jaxmargin.parallel: reference/parallel.md
      - jaxmargin.plots: reference/plots.md
      - jaxmargin.margins: reference/margins.md
      - jaxmargin.reweighting: reference/reweighting.md
      - jaxmargin.tangent: reference/tangent.md
      - jaxmargin.tangent.tvq: reference/tvq.md
      - jaxmargin.tangent.head: reference/head.md
      - jaxmargin.tangent.hss: reference/hss.md
      - jaxmargin.tangent.lvq: reference/lvq.md
      - jaxmargin.tangent.td_neuron: reference/td_neuron.md
      - jaxmargin.tangent.neighbours: reference/neighbours.md
      - jaxmargin.prototypes: reference/prototypes.md
      - jaxmargin.regression: reference/regression.md
      - jaxmargin.qp: reference/qp.md
      - jaxmargin.trees: reference/trees.md
      - jaxmargin.certify: reference/certify.md
      - jaxmargin.gha: reference/gha.md
      - jaxmargin.visual_search: reference/visual_search.md
      - jaxmargin.visual_search.detector: reference/detector.md
