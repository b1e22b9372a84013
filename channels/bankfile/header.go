package bankfile

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

type field int

// The fieldCount up to fieldFee determine where money goes, so two equally ranked columns for one of them are
// rejected.
const (
	fieldTransfer field = iota
	fieldAmount
	fieldStatus
	fieldCurrency
	fieldFee
	fieldReason
	fieldReference
	fieldCount
)

// builtinHeaders has each field's config key and normalized column names. A generic name is used only if no exact
// name is present.
var builtinHeaders = [fieldCount]struct{ key, exactNames, genericNames string }{
	fieldTransfer: {"transfer", `transferno transfernumber transferid outbizno outtradeno outdetailno partnertradeno merchantorderno
		withdrawalid 转账单号 商户订单号 商户单号 商家订单号 商家明细单号 商户流水号 企业流水号 提现单号`,
		`transfer orderno ordernumber orderid 订单号 单号 付款单号 转账编号 业务参考号`},
	fieldAmount: {"amount", `amount netamount transferamount paymentamount paidamount transactionamount
		金额 转账金额 付款金额 交易金额 支付金额 实付金额 到账金额 代发金额 金額`, `net amt`},
	fieldStatus: {"status", `status result transferstatus paymentstatus transactionstatus
		状态 结果 转账状态 交易状态 付款状态 支付状态 处理状态 处理结果 交易结果 明细状态 狀態`, `state`},
	fieldCurrency: {"currency", `currency currencycode ccy 币种 货币 货币种类 币别`, ``},
	fieldFee:      {"fee", `fee fees channelfee servicefee 手续费 服务费 手续费金额`, `charge charges 费用`},
	fieldReason:   {"reason", `reason failreason failurereason 失败原因 原因 退票原因`, `error errormessage message 错误信息 结果说明`},
	fieldReference: {"reference", `channelreference channelref bankreference bankref 银行流水号 渠道流水号 渠道单号 支付宝流水号
		支付宝交易号 微信明细单号 微信订单号`, `reference ref referenceno transactionid 流水号 交易流水号`},
}

// ignoredTextHeaders are the normalized names of columns that are not read, and never contain an amount.
var ignoredTextHeaders = strings.Fields(`paidat completedat finishedat paymenttime time datetime timestamp transactiontime transfertime
	完成时间 到账时间 付款时间 支付时间 成功时间 时间 交易时间 转账时间 处理时间
	paymentdate transactiondate date valuedate 交易日期 付款日期 转账日期 日期 记账日期
	destinationaccount payeeaccount account accountno accountnumber 收款账号 收款账户 收款方账号 收款人账号 账号
	destinationname payeename payee name accountname 收款户名 收款人 收款人姓名 收款方姓名 户名 姓名
	memo remark remarks note notes 附言 用途 备注 摘要`)

// A headerMatch is the field that a column name maps to. The match with the higher rank takes precedence.
type headerMatch struct {
	field field
	rank  int
}

const (
	rankGeneric = iota + 1
	rankExact
	rankConfigured
)

func (h Headers) buildIndex() (map[string]headerMatch, error) {
	lists := [fieldCount][]string{
		fieldTransfer: h.Transfer, fieldAmount: h.Amount, fieldStatus: h.Status, fieldCurrency: h.Currency, fieldFee: h.Fee,
		fieldReason: h.Reason, fieldReference: h.Reference,
	}
	index := map[string]headerMatch{}
	for f := range fieldCount {
		if len(lists[f]) > 0 {
			continue
		}
		for rank, names := range map[int]string{rankExact: builtinHeaders[f].exactNames, rankGeneric: builtinHeaders[f].genericNames} {
			for name := range strings.FieldsSeq(names) {
				index[name] = headerMatch{f, rank}
			}
		}
	}
	for f := range fieldCount {
		for _, name := range lists[f] {
			key := normalizeName(name)
			if other := index[key]; key == "" || other.rank == rankConfigured && other.field != f {
				return nil, fmt.Errorf("Options.Headers %s: %q is empty or listed under two columns", builtinHeaders[f].key, name)
			}
			index[key] = headerMatch{f, rankConfigured}
		}
	}
	return index, nil
}

// foldWidth converts full-width letters, digits and signs to their canonical forms.
func foldWidth(s string) string { return width.Fold.String(s) }

// normalizeName keeps only the letters and digits of s, in lower case.
func normalizeName(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, foldWidth(s))
}

// column is the position of a field, and the unit that its header names, as in 金额(分).
type column struct {
	index          int // -1 if absent
	rank           int
	duplicateIndex int // index of a later column with the same rank, or 0
	isMinorUnits   bool
	currencyMark   string // a currency's code or sign
}

// layout is a row read as a header.
type layout struct {
	cells      []cell
	columns    [fieldCount]column
	matchCount int
}

func (s *settings) parseLayout(cells []cell) *layout {
	l := &layout{cells: cells}
	for f := range fieldCount {
		l.columns[f].index = -1
	}
	for i, c := range cells {
		name, unit, _ := strings.Cut(foldWidth(c.text), "(")
		col := column{index: i}
		isKnownUnit := col.setUnit(strings.TrimSpace(strings.TrimSuffix(unit, ")")))
		match, ok := s.headerIndex[normalizeName(c.text)]
		if !ok {
			match, ok = s.headerIndex[normalizeName(name)]
			// An unknown unit, such as 万元, would change every amount.
			ok = ok && (isKnownUnit || match.field != fieldAmount && match.field != fieldFee)
		}
		if !ok {
			continue
		}
		switch best := &l.columns[match.field]; {
		case match.rank > best.rank:
			col.rank = match.rank
			*best = col
			l.matchCount++
		case match.rank == best.rank:
			best.duplicateIndex = i
		}
	}
	return l
}

func (c *column) setUnit(unit string) bool {
	unit = strings.TrimSpace(strings.TrimPrefix(unit, "单位:"))
	switch strings.ToLower(unit) {
	case "分", "fen", "cent", "cents", "minor units":
		c.isMinorUnits = true
	case "yuan":
		c.currencyMark = "元"
	default:
		if currencySigns[unit] == "" && parseCurrencyCode(unit) == "" {
			return false
		}
		c.currencyMark = unit
	}
	return true
}

func (l *layout) hasField(f field) bool { return l.columns[f].index >= 0 }

// isTextColumn reports whether column i has no name, or a name that never denotes an amount.
func (l *layout) isTextColumn(i int) bool {
	name, _, _ := strings.Cut(foldWidth(l.cells[i].text), "(")
	return l.cells[i].text == "" || l.columns[fieldReason].index == i || l.columns[fieldReference].index == i || slices.Contains(ignoredTextHeaders, normalizeName(name))
}

// isHeader does not require a status column, so that a missing one gets a specific error.
func (l *layout) isHeader() bool { return l.hasField(fieldTransfer) && l.hasField(fieldAmount) }

func (l *layout) getCell(cells []cell, f field) cell {
	if i := l.columns[f].index; i >= 0 && i < len(cells) {
		return cells[i]
	}
	return cell{}
}

// validate rejects a header that lacks a required column, or has two columns for one field.
func (l *layout) validate(row int, requiresStatus bool) *Error {
	for f := fieldTransfer; f <= fieldFee; f++ {
		col, key := l.columns[f], builtinHeaders[f].key
		if col.duplicateIndex > 0 {
			return newFileError(fmt.Sprintf("this and %q could both be the %s column", truncateText(l.cells[col.index].text), key),
				"specify the correct one with Options.Headers "+key+"=NAME, or rename the other").withLocation(row, col.duplicateIndex+1, l.cells[col.duplicateIndex].text)
		}
		if !l.hasField(f) && (f < fieldStatus || f == fieldStatus && requiresStatus) {
			fix := "specify it with Options.Headers " + key + "=NAME"
			if f == fieldStatus {
				fix += ", or reconcile with Options.DefaultStatus if all rows of a statement have the same status"
			}
			return newFileError("the header has no "+key+" column", fix).withLocation(row, 0, joinCells(l.cells))
		}
	}
	return nil
}

// isRepeatedIn reports whether cells repeat the header, as at the top of each page.
func (l *layout) isRepeatedIn(cells []cell) bool {
	return slices.EqualFunc(trimEmpty(l.cells), trimEmpty(cells), func(a, b cell) bool { return strings.EqualFold(a.text, b.text) })
}
