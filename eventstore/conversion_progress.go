package eventstore

import (
	"sync"
	"time"
)

// conversionReportInterval is the minimum time between two reports of an unfinished conversion.
const conversionReportInterval = 5 * time.Second

// ThrottleConversionProgress returns a value for Store.OnConversionProgress. It calls report with the totals after
// the first and the last insert of a conversion, and every few seconds between them.
func ThrottleConversionProgress(report func(convertedCount, totalCount int64)) func(convertedCount, discoveredCount int64) {
	var mutex sync.Mutex
	var convertedTotal, discoveredTotal int64
	var reportedAt time.Time
	return func(convertedCount, discoveredCount int64) {
		mutex.Lock()
		defer mutex.Unlock()
		convertedTotal += convertedCount
		discoveredTotal += discoveredCount
		isInsert := convertedCount > 0 && discoveredCount == 0 // the other calls precede it, and sum up the total
		if isInsert && (convertedTotal == discoveredTotal || time.Since(reportedAt) >= conversionReportInterval) {
			reportedAt = time.Now()
			report(convertedTotal, discoveredTotal)
		}
	}
}
