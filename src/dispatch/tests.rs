//! Seeded fault simulations.
