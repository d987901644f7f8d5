package eftl

// Preview implements components.Previewer. A preview sees only what is published while it runs.
func (in *Input) Preview() []string {
	in.Durable, in.DurableType, in.DurableKey, in.Connection.UniqueID = "", "", "", true
	return []string{"durable", "durable_type", "durable_key"}
}
