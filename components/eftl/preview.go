package eftl

// Preview implements components.Previewer. A preview sees only what is published while it runs.
func (in *Input) Preview() []string {
	in.previewing, in.Connection.UniqueID = true, true
	in.Durable, in.DurableType, in.DurableKey = "", "", ""
	return []string{"durable", "durable_type", "durable_key"}
}
