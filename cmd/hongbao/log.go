package main

import (
	"io"
	"log/slog"
	"strings"
)

// newLogger returns a logger that writes JSON lines with Elastic Common Schema field names.
func newLogger(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: func(groups []string, attr slog.Attr) slog.Attr {
		switch {
		case len(groups) > 0:
		case attr.Key == slog.TimeKey:
			attr.Key = "@timestamp"
		case attr.Key == slog.MessageKey:
			attr.Key = "message"
		case attr.Key == slog.LevelKey:
			return slog.String("log.level", strings.ToLower(attr.Value.String()))
		}
		return attr
	}})).With("ecs.version", "8.11.0", "service.name", "hongbao")
}
