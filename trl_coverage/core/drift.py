"""How far the chosen answers may fall, in training and in a sweep alike."""

# In nats a token. Below it generations began to suffer: see docs/explanation/results.md.
DRIFT_THRESHOLD = -0.3
