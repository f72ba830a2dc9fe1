defaults:
  - series
  - _self_

example: weather
