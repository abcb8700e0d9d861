"""The methods of Krishnanathan et al. (2015): dCTM, one-stage and two-stage, as printed and repaired."""
