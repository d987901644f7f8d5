package nats

// Preview implements components.Previewer. A preview reads from start_at, as a reader of its own.
func (in *Input) Preview() []string {
	in.Durable, in.QueueGroup, in.Connection.ClientID = "", "", ""
	return []string{"durable", "queue_group", "ack_wait", "partitions"}
}
