package jms

// Preview implements components.Previewer. A queue gets its messages back when the preview ends.
func (in *Input) Preview() []string {
	in.Durable, in.Connection.ClientID = "", ""
	return []string{"durable"}
}
