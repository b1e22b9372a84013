package main

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/hongbao-ledger/hongbao/app/admin"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/server"
)

// addChannelFlags adds the HTTP channel's per-node settings, which the ledger does not record.
func addChannelFlags(flags *pflag.FlagSet, s *server.Settlement) {
	flags.StringVar(&s.Endpoint.Secret, "channel-secret", "", "the secret that signs calls to the channel: whsec_ followed by base64")
	flags.Float64Var(&s.Rate, "channel-rate", server.DefaultChannelRate, "maximum calls per second to the channel, across all nodes")
	flags.DurationVar(&s.Timeout, "channel-timeout", server.DefaultChannelTimeout, "timeout of one call to the channel")
	flags.DurationVar(&s.Interval, "settle-every", time.Minute, `interval between checks for a day to settle; with 0, only "settle run" settles`)
}

func addWithdrawalCurrencyFlag(flags *pflag.FlagSet, currency *domain.Currency) {
	flags.StringVar((*string)(currency), "withdrawal-currency", string(domain.DefaultCurrency), "the one `currency` that can be withdrawn")
}

// addBankFileFlags adds the flags that describe one bank's files. cmd.PreRunE completes the request that it returns.
func addBankFileFlags(cmd *cobra.Command) *admin.BankFileRequest {
	request := new(admin.BankFileRequest)
	flags, options := cmd.Flags(), &request.Options
	addWithdrawalCurrencyFlag(flags, &request.Settings.Values.WithdrawalCurrency)
	flags.StringVar(&options.Encoding, "encoding", "", "character encoding of a CSV file, such as gb18030; it is never detected (default utf-8)")
	flags.StringVar(&options.Sheet, "sheet", "", "the only sheet of a workbook to read (default all)")
	flags.BoolVar(&options.MinorUnits, "minor-units", false, "amounts are written as 1990, not as 19.90")
	flags.StringVar(&options.DecimalMark, "decimal-mark", "", `"." or ","; without it, 1,234 is rejected as ambiguous`)
	headers := flags.StringSlice("bank-headers", nil, "this bank's names for columns, as `transfer=客户参考号,amount=实付`")
	statuses := flags.StringSlice("bank-statuses", nil, "this bank's values for statuses, as `paid=S,failed=F,unknown=P`")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		request.Path = args[0]
		options.Currency = string(request.Settings.Values.WithdrawalCurrency)
		if flags.Changed("withdrawal-currency") {
			request.Settings.Explicit = []string{"withdrawal-currency"}
		}
		err := cmp.Or(decodePairs("bank-headers", *headers, &options.Headers), decodePairs("bank-statuses", *statuses, &options.Statuses))
		return markUsageError(cmp.Or(err, options.Validate()))
	}
	return request
}

// decodePairs appends the value of each KEY=VALUE pair to the list in target that has the YAML key KEY.
func decodePairs(flag string, pairs []string, target any) error {
	lists := map[string][]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		if value == "" {
			return fmt.Errorf("--%s: write %q as KEY=VALUE", flag, pair)
		}
		lists[key] = append(lists[key], value)
		text, err := yaml.Marshal(lists)
		if err != nil {
			return err
		}
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		if decoder.Decode(target) != nil {
			return fmt.Errorf("--%s: %q is not one of its keys, which docs/finance/bank-files.md lists", flag, key)
		}
	}
	return nil
}
