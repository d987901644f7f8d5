package executor

import (
	"context"
	"fmt"
	"log/slog"
	"math"

	"github.com/jobrun/jobrun/executor/jobfile"
)

var logLevels = map[string]slog.Level{
	"off": math.MaxInt32, "error": slog.LevelError, "warn": slog.LevelWarn,
	"info": slog.LevelInfo, "debug": slog.LevelDebug, "trace": slog.LevelDebug - 4,
}

// LogLevel returns the level that a job file or the command line names.
func LogLevel(name string) (slog.Level, bool) {
	level, ok := logLevels[name]
	return level, ok
}

// logger returns the run's log, at the named level if there is one.
func (r *run) logger(level string) *slog.Logger {
	if r.job.options.Log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(maskingHandler{r.job.options.Log.Handler(), r.graph.Secrets, level})
}

// maskingHandler hides secrets, and applies a component's own log level.
type maskingHandler struct {
	next    slog.Handler
	secrets *jobfile.Secrets
	level   string
}

func (h maskingHandler) Enabled(ctx context.Context, level slog.Level) bool {
	if h.level != "" {
		return level >= logLevels[h.level]
	}
	return h.next.Enabled(ctx, level)
}

func (h maskingHandler) Handle(ctx context.Context, record slog.Record) error {
	masked := slog.NewRecord(record.Time, record.Level, h.secrets.Mask(record.Message), record.PC)
	record.Attrs(func(attr slog.Attr) bool {
		masked.AddAttrs(h.mask(attr))
		return true
	})
	return h.next.Handle(ctx, masked)
}

func (h maskingHandler) mask(attr slog.Attr) slog.Attr {
	text := attr.Value.Resolve().String()
	if masked := h.secrets.Mask(text); masked != text {
		return slog.String(attr.Key, masked)
	}
	return attr
}

func (h maskingHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h.next = h.next.WithAttrs([]slog.Attr{h.mask(attr)})
	}
	return h
}

func (h maskingHandler) WithGroup(name string) slog.Handler {
	h.next = h.next.WithGroup(name)
	return h
}

// maskedError is an error whose text holds no secret.
type maskedError struct {
	text  string
	cause error
}

func (e maskedError) Error() string { return e.text }
func (e maskedError) Unwrap() error { return e.cause }

func (r *run) masked(err error) error {
	if err == nil {
		return nil
	}
	return maskedError{r.graph.Secrets.Mask(err.Error()), err}
}

// named puts a component's name before its error. Nil stays nil.
func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
