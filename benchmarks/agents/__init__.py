"""The Q-learning agents on a made-up reward, without training any network."""
