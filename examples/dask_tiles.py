"""Send hal buffers through a Dask cluster, and turn image tiles channel-first on its workers.

hal has no transport of its own: a Buffer pickles by value, out of band, and Dask moves it.
Needs `pip install distributed`.
"""

import numpy as np
from distributed import Client, LocalCluster

import hal

HEIGHT, WIDTH, CHANNELS = 512, 512, 3


def channels_first(tile: hal.Buffer) -> hal.Buffer:
    out = hal.device().allocator.allocate(tile.size, zero=False)
    hal.copy(out, tile.view(np.uint8, (HEIGHT, WIDTH, CHANNELS)).transpose(2, 0, 1))
    return out


def main() -> None:
    images = np.random.default_rng(0).integers(0, 256, (8, HEIGHT, WIDTH, CHANNELS), np.uint8)
    tiles = [hal.device().allocator.wrap(image) for image in images]
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            env={"HAL_NUM_THREADS": "1"},  # the workers share this machine's cores
        ) as cluster,
        Client(cluster) as client,
    ):
        results = client.gather(client.map(channels_first, client.scatter(tiles)))

    for image, result in zip(images, results, strict=True):
        planes = result.asarray(np.uint8, (CHANNELS, HEIGHT, WIDTH))
        np.testing.assert_array_equal(planes, image.transpose(2, 0, 1))
    print(f"{len(results)} tiles came back channel-first from 2 worker processes")


if __name__ == "__main__":
    main()
