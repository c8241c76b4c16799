"""An incompressible flow solver on vbtensor's four stencil ops, after Stam's "Stable Fluids" (1999).

Lengths are in cells. The outer layer of the grid is boundary, and a grid three cells thick in z is
two-dimensional. Pressure and smoke live at cell centres. Velocity is three fields on a staggered grid:
`velocity[axis][cell]` is the flow through the face between that cell and the next along `axis`. That makes
the divergence of a gradient exactly the seven-point Laplacian, so a pressure solve can remove it all.

The solver changes only the faces between two interior fluid cells. All others keep what the caller put
there, which is how a script sets its boundary conditions. Every method is differentiable.
"""

import numpy as np

import vbtensor as vb

AXES = range(3)


def ahead(field, axis):
    """Each cell's next neighbour along `axis`."""
    return vb.roll(field, -1, axis)


def behind(field, axis):
    """Each cell's previous neighbour along `axis`."""
    return vb.roll(field, 1, axis)


def centred(velocity):
    """The velocity at cell centres."""
    return [(velocity[axis] + behind(velocity[axis], axis)) / 2 for axis in AXES]


class Solver:
    """The geometry and constants of a flow. `solid` is a bool array, True inside obstacles."""

    def __init__(self, solid, viscosity, dt=1.0, viscous_sweeps=6, pressure_sweeps=30):
        self.dt, self.diffusion = dt, viscosity * dt
        self.viscous_sweeps, self.pressure_sweeps = viscous_sweeps, pressure_sweeps

        cells = ~solid & np.pad(np.ones([n - 2 for n in solid.shape], bool), 1)
        self.cells = vb.tensor(cells)
        self.faces = [vb.tensor(cells & np.roll(cells, -1, axis)) for axis in AXES]

        # A two-dimensional flow feels no friction from the planes in front of it and behind it.
        self.dimensions = 2 if solid.shape[2] == 3 else 3
        self.rubbing = vb.tensor(np.indices(solid.shape)[2] == 1) if self.dimensions == 2 else None

    def step(self, velocity, pressure):
        """Advance the flow by `dt`."""
        return self.project(self.predict(velocity, pressure), pressure)

    def predict(self, velocity, pressure):
        """Let the velocity carry itself, and apply friction and the last step's pressure."""
        a, centres, result = self.diffusion, centred(velocity), list(velocity)
        for axis, own in enumerate(velocity[: self.dimensions]):
            carrier = [own if i == axis else (centres[i] + ahead(centres[i], axis)) / 2 for i in AXES]
            change = vb.advect_trilinear(own, *carrier, self.dt) - own
            change = change + a * vb.laplacian7(own, self.rubbing)
            change = change - self.dt * (ahead(pressure, axis) - pressure)
            # Friction is implicit, so that a long step stays stable: solve (1 - a * laplacian) x = change.
            # Solving for the change, not for the velocity, keeps a steady state however few the sweeps.
            beta = 1 + 2 * self.dimensions * a
            change = vb.jacobi_stencil7(change, self.faces[axis], None, a, beta, self.viscous_sweeps)
            result[axis] = own + change
        return result

    def project(self, velocity, pressure):
        """Find the extra pressure that stops fluid from piling up anywhere, and apply it."""
        push = vb.jacobi_stencil7(-self.divergence(velocity), self.cells, None, 1, 0, self.pressure_sweeps)
        velocity = [velocity[i] - vb.where(self.faces[i], ahead(push, i) - push, 0) for i in AXES]
        return velocity, pressure + push / self.dt

    def divergence(self, velocity):
        """The net flow out of each fluid cell."""
        outflow = sum(velocity[axis] - behind(velocity[axis], axis) for axis in AXES)
        vb.apply_mask(self.cells, outflow)
        return outflow

    def carry(self, smoke, velocity):
        """Move smoke with the flow for `dt`."""
        return vb.advect_trilinear(smoke, *centred(velocity), self.dt, self.cells)
