package eftl

import (
	"context"
	"errors"
	"log/slog"
	"strconv"

	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// report queues a status row and logs it.
func (in *Input) report(level slog.Level, action, object, message string) {
	in.run.Log.Log(context.Background(), level, message, "action", action, "object", object)
	in.queueStatus(level, action, object, message)
}

// reportFault queues a status row with the error's code. It is for the caller to return or log the error.
func (in *Input) reportFault(action string, err error) {
	code := ""
	if fault := new(wire.Error); errors.As(err, &fault) {
		code = strconv.Itoa(fault.Code)
	}
	in.queueStatus(slog.LevelError, action, code, err.Error())
}

// reportLoss tells why a connection ended: a subscription that the server withdrew, or the link itself.
func (in *Input) reportLoss(err error) {
	if fault := new(wire.Error); errors.As(err, &fault) {
		switch fault.Code {
		case wire.CodeSubscribeDisallowed, wire.CodeSubscribeFailed, wire.CodeSubscribeInvalid:
			in.reportFault("Subscribe", err)
		}
	}
	in.reportFault("Disconnect", err)
}

func (in *Input) queueStatus(level slog.Level, action, object, message string) {
	m := &in.mailbox
	m.update(func() { m.statuses.Add(level, action, object, message) })
}
