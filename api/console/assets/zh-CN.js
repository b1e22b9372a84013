export const translations = new Map(Object.entries({
  // Application shell
  "Playground": "体验", "Overview": "总览", "Search": "查询", "Stuck work": "卡单", "Settlement": "结算",
  "That key is not valid.": "密钥无效。", "failure notice": "失败通知",
  "Sign in": "登录", "Sign out": "退出", "An admin or auditor key": "管理员或审计员密钥",
  "Close": "关闭", "Confirm": "确认", "Reason, for the log": "原因（记入日志）", "Nothing here.": "暂无记录。", "Next page": "下一页",

  // Playground
  "New Year's Eve": "除夕群", "You are": "当前身份", "Balance": "余额", "Top up {0}": "充值 {0}",
  "Send a packet, then switch to someone else and open it.": "发一个红包，再切换身份来拆。",
  "Send a red packet": "发红包", "Send": "塞钱进红包", "Total, in yuan": "总金额（元）", "Shares": "个数", "Kind": "类型", "Greeting": "祝福语",
  "Happy New Year!": "恭喜发财，大吉大利", "Passphrase": "口令", "Passphrase (optional)": "口令（可选）", "A red packet": "红包",
  "Write the amount in yuan, such as 8.88.": "请以元为单位填写金额，例如 8.88。",
  "{0} of {1} left": "还剩 {0}/{1} 个", "From {0}": "{0} 发出的红包", "Open": "拆红包", "Luckiest": "手气最佳", "Let the others grab": "让大家来抢",
  "{0} of {1} opened, {2} of {3}": "已领取 {0}/{1} 个，共 {2}/{3}", ", gone in {0}s": "，{0} 秒被抢光",

  // Overview
  "Claims a second, on this node": "本节点每秒领取", "Claim latency, ms": "领取延迟（毫秒）", "Lag, in events": "积压（事件数）",
  "won": "抢到", "failed": "失败", "relay": "转发", "projections": "读模型", "sagas": "派发",
  "Degradation": "降级", "Level": "级别", "State": "状态", "Mode": "模式", "Change": "更改", "Claim success": "领取成功率",
  "Shed optional reads": "暂停非必要查询", "Read around Redis": "绕过 Redis 读取", "Slow admission": "放缓准入",
  "auto": "自动", "held": "手动", "on": "开启", "off": "关闭", "normal": "正常", "up": "正常", "down": "故障",
  "Last audit": "最近一次审计", "None yet. Run: ": "尚未审计。请运行：", "Result": "结果", "passed": "通过", "Checkpoints": "检查点",

  // Search
  "Packet or user id": "红包或用户 ID", "As it was at (optional)": "查看某一时刻（可选）", "Show the state just after this event": "查看此事件之后的状态",
  "Status": "状态", "Sender": "发送人", "Amount": "金额", "Unclaimed": "未领取", "In flight": "在途", "Paid": "已到账", "Refunded": "已退回",
  "Available": "可用", "Pending": "待入账", "Coupons": "券", "Withdrawing": "提现中", "Sagas": "派发流程", "Events": "事件",
  "Time": "时间", "Event": "事件", "User": "用户", "Packet": "红包", "Cause": "原因", "Actor": "操作者", "Trace": "追踪 ID",

  // Tasks and settlement
  "Work": "任务", "Attempts": "尝试次数", "Since": "开始时间", "Retry": "重试", "Retry all parked": "重试全部搁置任务", "Redriven: {0}": "已重试：{0}",
  "Batch": "批次", "Day": "日期", "Channel": "渠道", "Failed": "失败", "Unanswered": "未回执", "Net": "净额", "Platform fee": "平台手续费",
  "Channel fee": "渠道手续费", "Reconciliation": "对账", "not yet": "未对账", "matched": "一致", "Differences: {0}": "差异：{0}",
  "Rows": "行数", "Matched": "一致", "Transfer": "转账单号", "Row": "行", "In the log": "账本", "In the statement": "对账单",

  // The API's codes
  "lucky": "拼手气", "equal": "普通", "open": "可领取", "sold_out": "已抢光", "expired": "已过期", "cancelled": "已撤销",
  "pending": "入账中", "paid": "已到账", "reversed": "已冲正", "reserve": "预占", "deduct": "扣减", "coupon": "发券", "notify": "通知",
  "done": "完成", "refused": "被拒绝", "undone": "已补偿", "wrong_passphrase": "口令不对", "account_frozen": "账户已冻结", "daily_quota_exceeded": "超出当日额度",
  "packet_cancelled": "红包已撤销", "balance_cap_exceeded": "超出余额上限", "issuer_refused": "发券方拒绝", "app_rejected": "应用拒绝",
  "stuck": "受阻", "parked": "已搁置", "building": "生成中", "paying": "付款中", "settled": "已结清",
  "missing_in_log": "账本缺失", "missing_in_statement": "对账单缺失", "duplicated": "重复", "amount": "金额不符", "status": "状态不符", "fee": "手续费不符",
}));
