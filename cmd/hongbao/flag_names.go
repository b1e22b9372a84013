package main

import "strings"

// flagsByField maps a field that a library names in its errors to the flag that sets it.
var flagsByField = map[string]string{
	"Options.Currency":       "withdrawal-currency",
	"Options.DecimalMark":    "decimal-mark",
	"Options.Encoding":       "encoding",
	"Options.Headers":        "bank-headers",
	"Options.Statuses":       "bank-statuses",
	"Options.DefaultStatus":  "default-status",
	"Options.Sheet":          "sheet",
	"TokenConfig.Secrets":    "jwt-secret",
	"TokenConfig.PublicKeys": "jwt-public-key",
	"TokenConfig.Audience":   "jwt-audience",
	"TokenConfig.MaxTTL":     "jwt-max-life",
}

// formatError returns the text of err, with flags instead of field names.
func formatError(err error) string {
	text := err.Error()
	for field, flag := range flagsByField {
		text = strings.ReplaceAll(text, field, "--"+flag)
	}
	return text
}
