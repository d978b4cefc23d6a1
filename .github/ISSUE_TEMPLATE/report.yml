name: Bug or hardware report
description: Something went wrong, or you ran the package on an NPU or GPU. A report that all passed helps as much.
body:
  - type: textarea
    id: doctor
    attributes:
      label: Output of python -m torch_ascend_ops doctor --json
      description: >-
        It has your versions, chip and routes, and checks and times every function. It also names the paths of CANN's
        libraries, so read it before you post it. If it fails to run, paste the error.
      render: json
    validations:
      required: true
  - type: input
    id: machine
    attributes:
      label: CANN release and driver
      description: Say too if the chip is a slice (vNPU) or has a core limit.
      placeholder: CANN 9.1.0, a whole Ascend 910B3
  - type: textarea
    id: problem
    attributes:
      label: What happened, and what you expected
      description: With the shortest program that shows it. Leave this empty for a hardware report. Chinese is welcome.
