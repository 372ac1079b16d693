import numpy as np
from node_models import load_forecaster

forecast = load_forecaster("chaser_blind")  # or your own file
for t in np.arange(0, 6, 0.02):
    forecast.observe(t, (0.4 * t, np.sin(0.6 * t)))  # and apply(t, inputs), if it has any
ahead = forecast.predict([7.0, 8.5])  # (times, derivatives, columns), at any times
print(ahead[:, 0].round(1), forecast.modulators.shape)
