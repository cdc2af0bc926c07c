"""Independent Student-t errors (Geweke 1993): mode searches, importance sampling and evidence.

The model is y = Z b + sigma × e, with e ~ t(df). A *point* is the row [b, s, u], where
s = log sigma and u = log(df - base). A *model* confines b to an affine subspace. The searches
process many models of one regression at once, and no model's result depends on the others.
"""
