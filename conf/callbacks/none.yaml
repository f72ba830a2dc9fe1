# Add any Lightning callback by its class: +callbacks.NAME._target_=MODULE.CLASS
{}
