"""The models' maths on dense tensors, written for clarity alone. X is predicates × entities × entities."""

import numpy as np


def dense(triples, entities, predicates):
    x = np.zeros((predicates, entities, entities))
    for s, p, o in triples:
        x[p, s, o] = 1
    return x


def rescal_relations(x, a, ridge):
    design = np.kron(a, a)
    inverse = np.linalg.inv(design.T @ design + ridge * np.eye(design.shape[1]))
    return np.array([(inverse @ design.T @ xk.ravel()).reshape(a.shape[1], -1) for xk in x])


def rescal_rows(x, a, r, ridge):
    gram = a.T @ a
    numerator = sum(xk @ a @ rk.T + xk.T @ a @ rk for xk, rk in zip(x, r, strict=True))
    return numerator @ np.linalg.inv(sum(rk @ gram @ rk.T + rk.T @ gram @ rk for rk in r) + ridge * np.eye(len(gram)))


def rescal_loss(x, a, r, entity_ridge, relation_ridge):
    return ((x - a @ r @ a.T) ** 2).sum() + entity_ridge * (a**2).sum() + relation_ridge * (r**2).sum()


class Weighted:
    def __init__(self, x, model):
        self.slices = np.array([side for xk in x for side in (xk, xk.T)])
        self.degrees = self.slices.sum(axis=(0, 2))
        self.weights = model.settings.unknown_weight * np.sqrt(self.degrees + 1) / np.sqrt(self.degrees + 1).sum()
        self.model = model

    def unknown(self, a):
        return (a.T * self.weights) @ a + self.model.settings.unknown_floor * np.eye(a.shape[1])

    def loss(self, a, r):
        total = self.model.entity_ridge * (2 * self.degrees + 1) @ (a**2).sum(axis=1)
        for xk, rk in zip(self.slices, r, strict=True):
            total += self.model.relation_ridge * min(1, np.sqrt(xk.sum() / 100)) * (rk**2).sum()
            for s, o in zip(*np.nonzero(xk), strict=True):
                h = rk.T @ a[s]
                total += (h @ a[o] - 1) ** 2 + h @ self.unknown(a) @ h
        return total

    def relations(self, a, r):
        updated, identity = [], np.eye(a.shape[1])
        for xk, rk in zip(self.slices, r, strict=True):
            subjects, objects = (a[ends] for ends in np.nonzero(xk))
            ridge = self.model.relation_ridge * min(1, np.sqrt(xk.sum() / 100))
            gradient = ridge * rk
            for s, o in zip(subjects, objects, strict=True):
                gradient = gradient + np.outer(s, (s @ rk @ o - 1) * o + self.unknown(a) @ rk.T @ s)
            left, right = subjects.T @ subjects, objects.T @ objects / len(objects) + self.unknown(a)
            hessian = np.kron(left + ridge / np.linalg.eigvalsh(right).mean() * identity, right)
            step = np.linalg.solve(hessian, gradient.ravel())
            length = min(1, step @ gradient.ravel() / (step @ np.kron(left, right) @ step + ridge * step @ step))
            updated.append(rk - 0.5 * length * step.reshape(rk.shape))
        return np.array(updated)

    def rows(self, a, r):
        updated, unknown = [], self.unknown(a)
        asking = sum(
            np.outer(a[s] @ rk, a[s] @ rk) for xk, rk in zip(self.slices, r, strict=True) for s in np.nonzero(xk)[0]
        )
        for i, row in enumerate(a):
            hessian = self.weights[i] * asking + self.model.entity_ridge * (2 * self.degrees[i] + 1) * np.eye(len(row))
            pulls = []
            for xk, rk in zip(self.slices, r, strict=True):
                pulls += [rk @ a[o] for o in np.nonzero(xk[i])[0]] + [rk.T @ a[s] for s in np.nonzero(xk[:, i])[0]]
                hessian = hessian + xk[i].sum() * rk @ unknown @ rk.T
            hessian = hessian + sum(np.outer(pull, pull) for pull in pulls)
            # Three conjugate-gradient steps give the minimum within this Krylov space.
            residual = sum(pulls) - hessian @ row
            basis, _ = np.linalg.qr(np.column_stack((residual, hessian @ residual, hessian @ hessian @ residual)))
            updated.append(row + 0.7 * basis @ np.linalg.solve(basis.T @ hessian @ basis, basis.T @ residual))
        return np.array(updated)
