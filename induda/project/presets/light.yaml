# For machines without a GPU: trains only the backbone's last block, and briefly, as more gains nothing.
rounds: 1
model: {light: true}
label: {confident: [0.5, 0.67, 0.83], memory: 0.75}
align: {steps: 10, augment: auto}
schedule: {rounds: 3}
