// Shows each <time> in the reader's own zone.
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const near = new Intl.RelativeTimeFormat("en", { style: "short" });

function nearNow(moment) {
  const seconds = (moment - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, each]) => Math.abs(seconds) >= each) ?? [];
  if (!unit) return seconds > 5 ? "within a minute" : "just now";
  return near.format(Math.round(seconds / length), unit);
}

function onTheClock(moment) {
  const isToday = moment.toDateString() === new Date().toDateString();
  const year = moment.getFullYear() === new Date().getFullYear() ? {} : { year: "numeric" };
  const day = isToday ? {} : { ...year, month: "short", day: "numeric" };
  return moment.toLocaleString(undefined, { ...day, hour: "2-digit", minute: "2-digit" });
}

export function showTimes(within) {
  for (const time of within.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.textContent = time.className === "near" ? nearNow(moment) : onTheClock(moment);
    time.title = moment.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
  }
}
