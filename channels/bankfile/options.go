package bankfile

import (
	"cmp"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Options describes one bank's files. The zero value reads UTF-8 and yuan.
type Options struct {
	// Encoding of a CSV file without a byte-order mark, such as gb18030. Default utf-8.
	Encoding string
	// Sheet is the only sheet of a workbook to read. Default: all.
	Sheet string
	// Currency of rows that name none. Default CNY.
	Currency string
	// MinorUnits specifies that amounts are written in minor units: 1990 for 19.90.
	MinorUnits bool
	// DecimalMark is "." or ",". Default: either, and 1,234 or 1.234 is rejected.
	DecimalMark string
	// DefaultStatus is given to every row of a file that has no status column.
	// Default: none, and such a file is rejected.
	DefaultStatus Status
	// Headers names this bank's columns.
	Headers Headers
	// Statuses adds this bank's status words.
	Statuses Statuses
}

// Headers lists the names of each column. A list replaces the built-in names of its column.
type Headers struct {
	Transfer  []string `yaml:"transfer"`
	Amount    []string `yaml:"amount"`
	Status    []string `yaml:"status"`
	Currency  []string `yaml:"currency"`
	Fee       []string `yaml:"fee"`
	Reason    []string `yaml:"reason"`
	Reference []string `yaml:"reference"`
}

// Statuses lists words for each status. They add to the built-in words, and take precedence over them.
type Statuses struct {
	Paid    []string `yaml:"paid"`
	Failed  []string `yaml:"failed"`
	Unknown []string `yaml:"unknown"`
}

// Validate reports an invalid option, so that a service can reject it at start.
func (o Options) Validate() error {
	_, err := o.resolveSettings()
	return err
}

// settings are validated Options, with defaults filled in.
type settings struct {
	Options
	decoder     transform.Transformer
	headerIndex map[string]headerMatch
	statuses    map[string]Status
}

func (o Options) resolveSettings() (*settings, error) {
	o.Encoding = cmp.Or(o.Encoding, "utf-8")
	configuredCurrency := cmp.Or(o.Currency, "CNY")
	o.Currency = parseCurrencyCode(configuredCurrency)
	s := &settings{Options: o, decoder: transform.Nop}
	switch {
	case o.Currency == "":
		return nil, fmt.Errorf("Options.Currency is %q; use an ISO 4217 code such as CNY", configuredCurrency)
	case o.DecimalMark != "" && o.DecimalMark != "." && o.DecimalMark != ",":
		return nil, fmt.Errorf(`Options.DecimalMark is %q; use "." or ","`, o.DecimalMark)
	case o.DefaultStatus != "" && o.DefaultStatus != Paid && o.DefaultStatus != Failed && o.DefaultStatus != Unknown:
		return nil, fmt.Errorf("Options.DefaultStatus is %q; use paid, failed or unknown", o.DefaultStatus)
	}
	enc, err := htmlindex.Get(o.Encoding)
	if err != nil {
		return nil, fmt.Errorf("Options.Encoding %q is not supported; use a name such as utf-8, gb18030, big5 or utf-16le", o.Encoding)
	}
	if enc != unicode.UTF8 {
		s.decoder = enc.NewDecoder()
	}
	if s.headerIndex, err = o.Headers.buildIndex(); err != nil {
		return nil, err
	}
	if s.statuses, err = o.Statuses.buildIndex(); err != nil {
		return nil, err
	}
	return s, nil
}

// builtinStatuses lists the known values of each status. Failed returns money to the user, so an ambiguous value
// is Unknown or is not listed.
var builtinStatuses = map[Status]string{
	Paid: `paid success successful succeeded completed settled ok 成功 交易成功 转账成功 付款成功 支付成功 代付成功 代发成功
		处理成功 提现成功 打款成功 已付款 已支付 已到账 已入账 已打款 已完成 轉賬成功`,
	Failed: `failed fail failure rejected declined returned 失败 交易失败 转账失败 付款失败 支付失败 代付失败 代发失败
		处理失败 提现失败 打款失败 已拒绝 拒绝 退票 已退票 退汇 已退汇 已退回 失敗`,
	Unknown: `unknown processing pending inprogress accepted submitted timeout systemerror 未知 状态未知 处理中 银行处理中
		转账中 付款中 支付中 待处理 已受理 受理成功 已提交 待确认 超时 系统错误 處理中`,
}

func (s Statuses) buildIndex() (map[string]Status, error) {
	index := map[string]Status{}
	for status, words := range map[Status][]string{Paid: s.Paid, Failed: s.Failed, Unknown: s.Unknown} {
		for _, word := range words {
			key := normalizeStatus(word)
			if other, exists := index[key]; key == "" || exists && other != status {
				return nil, fmt.Errorf("Options.Statuses: %q is empty or listed under two statuses", word)
			}
			index[key] = status
		}
	}
	for status, words := range builtinStatuses {
		for word := range strings.FieldsSeq(words) {
			index[word] = cmp.Or(index[word], status)
		}
	}
	return index, nil
}

// normalizeStatus keeps a leading minus, which distinguishes the code -1 from 1.
func normalizeStatus(word string) string {
	word = strings.TrimSpace(foldWidth(word))
	if strings.HasPrefix(word, "-") {
		return "-" + normalizeName(word)
	}
	return normalizeName(word)
}

func (s *settings) parseStatus(word string) Status {
	if status, ok := s.statuses[word]; ok {
		return status
	}
	return s.statuses[normalizeStatus(word)]
}
