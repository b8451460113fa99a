# conda env create -f environment.yml && conda activate fairacic && make book BIN=
name: fairacic
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0
  - jupyterlab
  - make
  - pip
  - pip:
      - -e .[book,test]
