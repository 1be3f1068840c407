from cclmatrix.nox import register

register()
