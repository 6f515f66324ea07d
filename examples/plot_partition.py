"""Draw what ODAQ learns on MountainCar, in files and in TensorBoard. Usage: plot_partition.py [STEPS]"""

import sys

from matplotlib.figure import Figure

from sb3_stateagg import ODAQ, plots

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 60_000
names = {"observation_names": ("position", "velocity"), "action_names": ("left", "coast", "right")}
recorder = plots.GrowthRecorder()
model = ODAQ("MlpPolicy", "MountainCar-v0", tensorboard_log="logs/tensorboard", seed=0, **names)
model.learn(steps, [recorder, plots.PartitionPlotCallback(20_000)])

figure = Figure(figsize=(10, 3.8), layout="constrained")
for ax, color in zip(figure.subplots(1, 2), ("value", "action"), strict=True):
    plots.plot_cells(model, color=color, ax=ax)
figure.savefig("cells.png")
plots.plot_annealing(model).savefig("annealing.png")
plots.animate_growth(recorder.snapshots, "growth.gif")
print("Wrote cells.png, annealing.png and growth.gif. For more: tensorboard --logdir logs/tensorboard")
