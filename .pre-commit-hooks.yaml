- id: schemac-check
  name: schemac compile --check
  description: Fails if the generated code is out of date.
  entry: schemac compile --check
  language: python
  pass_filenames: false
  always_run: true
- id: schemac-compile
  name: schemac compile
  description: Regenerates the packages listed under [tool.schemac].
  entry: schemac compile
  language: python
  pass_filenames: false
  always_run: true
