from tests.support.simulated_gpus import build

print(build())
