name: cowfold
description: Run a script in a sandbox, beside its services, with no daemon and no root. See cowfold-ci(7).

inputs:
  run:
    description: The script, for `sh -e`. Without one, the action only puts cowfold on the PATH.
    required: false
  image:
    description: The image of the script. `host` is the runner's own programs.
    required: false
    default: host
  options:
    description: Options of `cowfold run` for the script, quoted as in a shell, though nothing is expanded.
    required: false
  services:
    description: 'One service a line, as `NAME: [OPTION...] IMAGE [COMMAND...]`.'
    required: false

outputs:
  report:
    description: The path of the job's report, which is written even if the script fails.
    value: ${{ steps.setup.outputs.report }}

# Inputs travel as variables, so that none of their text becomes a command of the runner's.
runs:
  using: composite
  steps:
    - id: setup
      shell: bash
      run: exec python3 -I "$GITHUB_ACTION_PATH/action.py" setup
    - if: inputs.run != '' || inputs.services != ''
      shell: bash
      run: exec python3 -I "$GITHUB_ACTION_PATH/action.py" run
      env:
        COWFOLD_ACTION_JOB: ${{ steps.setup.outputs.job }}
        COWFOLD_ACTION_REPORT: ${{ steps.setup.outputs.report }}
        COWFOLD_ACTION_RUN: ${{ inputs.run }}
        COWFOLD_ACTION_IMAGE: ${{ inputs.image }}
        COWFOLD_ACTION_OPTIONS: ${{ inputs.options }}
        COWFOLD_ACTION_SERVICES: ${{ inputs.services }}
    - if: always() && steps.setup.outputs.job != ''
      shell: bash
      run: exec python3 -I "$GITHUB_ACTION_PATH/action.py" cleanup
      env:
        COWFOLD_ACTION_JOB: ${{ steps.setup.outputs.job }}
