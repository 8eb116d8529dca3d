"""In-app kernels that come with Ganymede. They use only its public API."""
