"""A family of ops that the package has never heard of, for test_family_rules.py."""
