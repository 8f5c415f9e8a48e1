"""Section 2 of Chang (2004): the spherical Wilcoxon test on the Tumblagooda Sandstone.

Prints the test and some estimates, and draws the paper's Figure 1 in sandstone.png.
"""

import dasksphere as dsp

directions = dsp.datasets.sandstone()

test = dsp.rank_test(directions, dsp.from_dec_inc(70, -30))
print(f"W = {test.vector.values.round(2)}, statistic {test.statistic:.3f}")
print(f"p = {test.pvalue_asymptotic:.3f} from chi-squared, {test.pvalue:.3f} from flipping signs")
print(f"Rotational symmetry: p = {dsp.symmetry_test(directions).pvalue:.2f}")

for name, loss in [("Mean", "l2"), ("Spherical median", "geodesic"), ("Huber", "huber")]:
    estimate = dsp.m_estimate(directions, loss=loss)
    declination, inclination = dsp.to_dec_inc(estimate.location)
    print(f"{name}: declination {declination:.1f}, inclination {inclination:.1f}")

fisher = dsp.fisher_mean(directions)
print(f"Fisher's k {fisher.k:.1f}, alpha95 {fisher.alpha95:.1f} degrees")

ax = dsp.plot.stereonet(directions)
dsp.rank_region(directions, method="asymptotic").plot(ax=ax)
ax.set_title("The 95% confidence region for the modal direction", pad=20)
ax.figure.savefig("sandstone.png", dpi=150)
