//! Messages that are sent again and again, at the times of a cron line.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use restante_amqp::table::write_entry;
use restante_amqp::{Message, Properties, Value};
use serde::{Deserialize, Serialize};

/// The ledger stores it as JSON, so its fields are part of that format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recurring {
    pub name: String,
    pub cron: String,
    pub zone: String,
    pub vhost: String,
    pub exchange: String,
    pub routing_key: String,
    pub body: String,
    pub content_type: Option<String>,
    pub headers: Vec<(String, String)>,
    /// If not, one message stands for all the times that were missed.
    pub skips_missed: bool,
}

impl Recurring {
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        next(&cron(&self.cron).ok()?, TimeZone::get(&self.zone).ok()?, time)
    }

    pub fn message_id(&self, time: Timestamp) -> String {
        format!("{}@{time}", self.name)
    }

    pub fn message(&self, time: Timestamp) -> Message {
        let (id, mut properties) = (self.message_id(time), Vec::new());
        let fixed = Properties {
            message_id: Some(id.as_bytes()),
            content_type: self.content_type.as_deref().map(str::as_bytes),
            delivery_mode: Some(2),
            ..Properties::default()
        };
        fixed.write_with_headers(&mut properties, |out| {
            self.headers.iter().for_each(|(name, value)| write_entry(out, name.as_str(), Value::text(value)))
        });
        let [exchange, routing_key, body] = [&self.exchange, &self.routing_key, &self.body].map(|it| it.clone().into());
        Message { exchange, routing_key, properties: properties.into(), body }
    }
}

/// Fails with advice for a line that is wrong, or that never fires after `now`.
pub fn check_cron(line: &str, now: Timestamp) -> Result<(), String> {
    next(&cron(line)?, TimeZone::UTC, now).map(drop).ok_or_else(|| "it never fires: there is no such day".into())
}

fn cron(line: &str) -> Result<Cron, String> {
    // As in crontab, `30 2,14 * * *` is at fixed times, which a change of the clocks neither drops nor repeats.
    let parser = CronParser::builder()
        .seconds(Seconds::Optional)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    let advice = "write five fields, such as \"0 3 * * *\", or six with the seconds first";
    parser.build().parse(line).map_err(|error| format!("{}; {advice}", error.to_string().trim_end_matches('.')))
}

fn next(cron: &Cron, zone: TimeZone, after: Timestamp) -> Option<Timestamp> {
    let second = Timestamp::from_second(after.as_second()).ok()?;
    Some(cron.find_next_occurrence(&second.to_zoned_datetime(zone), false).ok()?.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_berlin(cron: &str, after: &str) -> Vec<String> {
        let recurring = Recurring { cron: cron.into(), zone: "Europe/Berlin".into(), ..Recurring::default() };
        let times = std::iter::successors(after.parse().ok(), |&time| recurring.next_after(time));
        times.skip(1).take(3).map(|time| time.strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_fixed_time_fires_once_when_the_clocks_change() {
        assert_eq!(in_berlin("30 2 * * *", "2027-03-27T00:00:00.5Z"), ["27 01:30", "28 01:00", "29 00:30"]);
        assert_eq!(in_berlin("30 2,14 * * *", "2027-10-31T00:00:00Z"), ["31 00:30", "31 13:30", "01 01:30"]);
    }

    /// A desk may start, or claim an occurrence late, at any moment of a change.
    #[test]
    fn the_next_time_is_the_same_from_wherever_it_is_asked() {
        let changes = [
            ("Europe/Berlin", "2027-03-28T01:00:00Z"),
            ("Europe/Berlin", "2027-10-31T01:00:00Z"),
            ("America/Havana", "2027-03-14T05:00:00Z"),
            ("America/Havana", "2027-11-07T05:00:00Z"),
            ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
            ("Australia/Lord_Howe", "2027-10-02T15:30:00Z"),
        ];
        for (zone, change) in changes {
            let start = change.parse::<Timestamp>().unwrap().as_second() - 7200;
            let at = |minute: i64| Timestamp::from_second(start + minute * 60).unwrap();
            for cron in ["30 2 * * *", "0 0 * * *", "15,45 0-3 * * *", "*/20 * * * *", "0 */2 * * *", "* 2 * * *"] {
                let it = Recurring { cron: cron.into(), zone: zone.into(), ..Recurring::default() };
                let times = std::iter::successors(it.next_after(at(0)), |&time| it.next_after(time));
                let times = Vec::from_iter(times.take(130));
                assert!(times.is_sorted_by(|one, next| one < next), "{cron} in {zone}");
                for now in (0..240).step_by(5).map(at) {
                    let expected = times.iter().copied().find(|&time| time > now);
                    assert_eq!(it.next_after(now), expected, "{cron} in {zone} after {now}");
                }
            }
        }
    }

    #[test]
    fn an_interval_keeps_its_pace_when_the_clocks_change() {
        assert_eq!(in_berlin("30 * * * *", "2027-03-28T00:00:00Z"), ["28 00:30", "28 01:30", "28 02:30"]);
        assert_eq!(in_berlin("30 * * * *", "2027-10-31T00:00:00Z"), ["31 00:30", "31 01:30", "31 02:30"]);
    }
}
