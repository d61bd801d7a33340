"""Placement policies compared under one seeded load, after Wong and Goscinski."""
