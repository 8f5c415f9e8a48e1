"""Section 4 of Chang (2004): registering a left hand to a right one, by L2 and by L1.

Prints both fits, and draws the L1 residuals in hands.png.
"""

import numpy as np

import dasksphere as dsp

hands = dsp.datasets.hands()

# The paper flips the right hand first. That is what a reflection does, without the rounding of
# the table's flipped columns.
for loss in ("l2", "l1"):
    fit = dsp.register(hands.left, hands.right, loss=loss, reflect=True)
    angles = np.degrees(fit.confidence_region(method="asymptotic").half_angles.values)
    most = fit.influence.idxmax("landmark").to_series()
    print(f"{loss.upper()}: scale {fit.scale:.4f}, k {fit.variance:.3f}")
    print(f"  standard error {fit.scale_se_asymptotic:.4f} (calibrated {fit.scale_se:.4f})")
    print(
        f"  equal size: p = {fit.scale_pvalue_asymptotic:.2f} (calibrated {fit.scale_pvalue:.2f})"
    )
    print(f"  rotation within {angles.round(1)} degrees about the length, width and normal")
    for parameter, landmark in most.items():
        print(f"  most influence on the {parameter}: {hands.place.sel(landmark=landmark).item()}")

fit.plot_residuals().figure.savefig("hands.png", dpi=150)
