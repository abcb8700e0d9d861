"""The methods of Krishnanathan et al. (2015), as published: dCTM, one-stage and two-stage."""
