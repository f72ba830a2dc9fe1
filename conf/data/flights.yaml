defaults:
  - table
  - _self_

example: flights
