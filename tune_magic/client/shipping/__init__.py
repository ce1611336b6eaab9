"""From a trial to a model that can be shipped: training it again, and exporting it."""
