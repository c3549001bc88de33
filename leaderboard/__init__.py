"""Reserved for the submission format, its verifier and the site; it exports nothing."""
