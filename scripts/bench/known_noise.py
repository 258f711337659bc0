"""Where the truth is known: aleatoric σ and epistemic variance on NoisyObjectSlide, as the data grows."""

import gymnasium as gym
import numpy as np

import dynuq


def main() -> None:
    data = dynuq.collect("NoisyObjectSlide", 90_000)
    train, val, test = data.split((4, 1, 1), seed=0)
    truth = gym.make("dynuq/NoisyObjectSlide-v0").unwrapped.noise_std(test.observations)
    moving = data.task.moves(test.observations, test.next_observations)
    print("| Rows | Median σ / true σ | On moving rows | Median epistemic variance |\n|---|---|---|---|")
    for rows in (3750, 15_000, 60_000):
        model = dynuq.fit(train[:rows], val, target="object", physics=False, calibrate=False, progress=False)
        prediction = model.predict(test.observations, test.actions)
        ratio = prediction.aleatoric[:, 0].sqrt().numpy() / truth
        cells = (
            f"{np.median(ratio):.3f} | {np.median(ratio[moving]):.3f} | {prediction.epistemic.median():.2g}"
        )
        print(f"| {rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
