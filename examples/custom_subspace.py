"""A subspace method of your own: the maximum margin criterion of Li, Jiang and Zhang."""

import numpy as np
from sklearn.datasets import load_digits

import bigsubspace as bs


class MaximumMargin(bs.SubspaceMethod):
    """The eigenvectors of Sb - Sw along which the classes are further apart than they are wide."""

    # Turning the pixel axes turns these alike, and a positive eigenvalue keeps them among the
    # images. So the Gram route and quick leave-one-out may be used.
    is_blind_to_rotation = True

    def most_dimensions(self, shape):
        return min(shape.n_classes - 1, shape.n_pixels)

    def solve(self, scatter, n_pixels):
        margin = (scatter.between.T @ scatter.between - scatter.within) / scatter.n
        values, vectors = np.linalg.eigh(margin)
        positive = np.flatnonzero(values > 1e-9 * abs(values).max())[::-1]
        if not len(positive):
            raise bs.errors.TooFewImagesError("No direction has a positive margin.")
        kept = positive[: self.n_components]
        total = values[positive].sum()
        return bs.Subspace(scatter.mean, vectors.T[kept], values[kept], total, rank=len(kept))


if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    model = bs.SubspaceClassifier(MaximumMargin(5), "knn")
    print(bs.plan(model, images, labels))
    print(model.fit(images, labels).predict(images[:10]))
    result = bs.compare(images, labels, subspaces={"mmc": MaximumMargin(), "lda": "lda"})
    print(bs.best_points(result))
