package admin

import "time"

// DrainRequest names a backend to take out of its pool, or to give back.
type DrainRequest struct {
	Pool    string `json:"pool"`
	Backend string `json:"backend"`
	// Cluster makes it a Lease, which every node obeys and which lapses after For.
	Cluster bool          `json:"cluster"`
	For     time.Duration `json:"for"`
	// Force allows it for the pool's last ready backend.
	Force bool `json:"force"`
}
