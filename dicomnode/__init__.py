"""The service: command line, settings, receiving, rules, jobs, sending and records."""
