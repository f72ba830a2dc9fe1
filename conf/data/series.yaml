defaults:
  - table
  - _self_

kind: series
example: weather
series: []
horizon: null
lookback: null
gap: 0
seasons: null
static: []
past: []
future: []
wild: mask
layout: long
labels: null
until: null
frequency: null
calendar: learned
fill: null
ended: null
holidays: null
events: null
adapt: true
