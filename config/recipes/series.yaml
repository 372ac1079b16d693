# Trains a forecaster of any numeric columns, at the data's sample rate: nsc train series --data FILE
model:
  kind: forecaster
  order: 2
stages:
  - {epochs: 600, steps: 5, learning_rate: 0.01}
  - {epochs: 600, steps: 20, learning_rate: 0.003}
