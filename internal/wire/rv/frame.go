package rv

// DeliveryOfFrame returns what a listener gets for a frame that an Encoder made.
func DeliveryOfFrame(frame []byte) Delivery {
	var e envelope
	if err := e.scan(frame); err != nil {
		return Delivery{Message: frame}
	}
	return Delivery{Subject: e.subject, Message: e.message()}
}
