//! The rules of Dynamic Resource Allocation, applied to JSON by trying every combination.

use serde_json::Value;
use windlass_api::{json::Lenient, quantity::Quantity};
use windlass_e2e::generate::devices::SELECTORS;

const GIB: i64 = 1 << 30;

struct Device {
    driver: String,
    pool: String,
    json: Value,
    /// The slice, or the device itself if it says which nodes reach it.
    access: Value,
}

/// One device for one request of one claim.
#[derive(Clone)]
pub struct Use<'a> {
    claim: &'a Value,
    request: &'a str,
    wanted: &'a Value,
    device: usize,
}

pub struct Checker {
    devices: Vec<Device>,
}

fn gib(amount: &Value) -> Option<i64> {
    Some(Quantity::from_json(amount)?.units() / GIB)
}

fn alternatives(request: &Value) -> &[Value] {
    match request.get("exactly") {
        Some(exactly) => std::slice::from_ref(exactly),
        None => request["firstAvailable"].items(),
    }
}

fn requests(claim: &Value) -> &[Value] {
    claim["spec"]["devices"]["requests"].items()
}

impl Device {
    fn is_reached_from(&self, node: &Value) -> bool {
        let access = &self.access;
        access["allNodes"] == true
            || access["nodeName"] == node["metadata"]["name"]
            || (access["nodeSelector"].is_object() && node["metadata"]["labels"]["zone"] == "z1")
    }

    fn is_named_by(&self, result: &Value) -> bool {
        result["driver"] == self.driver
            && result["pool"] == self.pool
            && result["device"] == self.json["name"]
    }
}

impl Checker {
    pub fn of(objects: &[Value]) -> Self {
        let mut devices = Vec::new();
        for spec in objects
            .iter()
            .map(|object| &object["spec"])
            .filter(|spec| spec["pool"]["generation"] == 2)
        {
            for device in spec["devices"].items() {
                devices.push(Device {
                    driver: spec["driver"].text().to_owned(),
                    pool: spec["pool"]["name"].text().to_owned(),
                    access: if spec["perDeviceNodeSelection"] == true {
                        device
                    } else {
                        spec
                    }
                    .clone(),
                    json: device.clone(),
                });
            }
        }
        Self { devices }
    }

    /// The GiB that the request takes of the device, or `None` if it cannot have the device.
    fn takes(&self, wanted: &Value, device: usize) -> Option<i64> {
        let memory = &self.devices[device].json["capacity"]["memory"];
        let policy = &memory["requestPolicy"];
        let whole = gib(&memory["value"])?;

        let amount = match gib(&wanted["capacity"]["requests"]["memory"]) {
            None => gib(&policy["default"]).unwrap_or(whole),
            Some(asked) if policy["validValues"].is_array() => {
                [4, 8].into_iter().find(|valid| *valid >= asked)?
            }
            Some(asked) if policy["validRange"].is_object() => {
                [2, 5, 8].into_iter().find(|valid| *valid >= asked)?
            }
            Some(asked) => asked,
        };
        (amount <= whole).then_some(amount)
    }

    fn matching(&self, wanted: &Value, node: &Value) -> Vec<usize> {
        let matches = |index: &usize| {
            let device = &self.devices[*index];
            let Device { driver, json, .. } = device;
            let holds = |selector: &Value| {
                SELECTORS.iter().any(|known| {
                    known.expression == selector["cel"]["expression"] && (known.holds)(json)
                })
            };

            device.is_reached_from(node)
                && driver.strip_suffix(".io") == wanted["deviceClassName"].as_str()
                && wanted["selectors"].items().iter().all(holds)
                && self.takes(wanted, *index).is_some()
        };
        (0..self.devices.len()).filter(matches).collect()
    }

    fn count(&self, wanted: &Value, node: &Value) -> usize {
        match wanted["count"].as_u64() {
            Some(count) => count as usize,
            None => self.matching(wanted, node).len().max(1),
        }
    }

    /// Whether `next` can be added to the uses of earlier pods and those of its own pod.
    fn allows(&self, held: &[Use<'_>], own: &[Use<'_>], next: &Use<'_>) -> bool {
        let device = &self.devices[next.device];
        let is_admin = |one: &Use<'_>| one.wanted["adminAccess"] == true;
        let all = Vec::from_iter(
            held.iter()
                .filter(|one| !is_admin(one))
                .chain(own)
                .chain([next]),
        );
        let on_device = all.iter().filter(|one| one.device == next.device);

        let is_free = if device.json["allowMultipleAllocations"] == true {
            let taken: i64 = on_device
                .map(|one| self.takes(one.wanted, one.device).unwrap())
                .sum();
            Some(taken) <= gib(&device.json["capacity"]["memory"]["value"])
        } else if is_admin(next) {
            !own.iter()
                .any(|one| one.device == next.device && std::ptr::eq(one.claim, next.claim))
        } else {
            on_device.count() == 1
        };

        let is_in_use = |index: &usize| {
            self.devices[*index].pool == device.pool && all.iter().any(|one| one.device == *index)
        };
        let cores = |index: usize| {
            self.devices[index].json["consumesCounters"][0]["counters"]["cores"]["value"]
                .text()
                .parse()
                .unwrap_or(0)
        };
        let drawn: i64 = (0..self.devices.len()).filter(is_in_use).map(cores).sum();

        let is_tolerated = |taint: &Value| {
            let mut tolerations = next.wanted["tolerations"].items().iter();
            tolerations.any(|toleration| {
                toleration["effect"].is_null() || toleration["effect"] == taint["effect"]
            })
        };
        is_free
            && drawn <= 4
            && device.json["taints"].items().iter().all(is_tolerated)
            && self.meets_constraint(own, next)
    }

    fn meets_constraint(&self, own: &[Use<'_>], next: &Use<'_>) -> bool {
        let constraint = &next.claim["spec"]["devices"]["constraints"][0];
        let is_covered = |one: &Use<'_>| {
            std::ptr::eq(one.claim, next.claim)
                && (constraint["requests"].is_null() || constraint["requests"][0] == one.request)
        };
        if constraint.is_null() || !is_covered(next) {
            return true;
        }

        let must_match = constraint["matchAttribute"].is_string();
        let name = constraint[if must_match {
            "matchAttribute"
        } else {
            "distinctAttribute"
        }]
        .text();
        let value = |one: &Use<'_>| {
            let Device { driver, json, .. } = &self.devices[one.device];
            &json["attributes"][name.trim_start_matches(&format!("{driver}/"))]
        };
        let mut others = own.iter().filter(|one| is_covered(one));
        !value(next).is_null() && others.all(|one| (value(one) == value(next)) == must_match)
    }

    /// The whole devices that a stored claim has been given.
    pub fn uses_of<'a>(&self, claim: &'a Value) -> Vec<Use<'a>> {
        let results = claim["status"]["allocation"]["devices"]["results"].items();
        let use_of = |result: &'a Value| {
            let mut devices = self.devices.iter();
            Use {
                claim,
                request: result["request"].text(),
                wanted: result,
                device: devices
                    .position(|device| device.is_named_by(result))
                    .unwrap(),
            }
        };
        results.iter().map(use_of).collect()
    }

    pub fn is_usable_from(&self, claim: &Value, node: &Value) -> bool {
        let mut uses = self.uses_of(claim).into_iter();
        uses.all(|one| self.devices[one.device].is_reached_from(node))
    }

    pub fn is_feasible(&self, claims: &[&Value], node: &Value, held: &[Use<'_>]) -> bool {
        let steps = claims
            .iter()
            .flat_map(|claim| requests(claim).iter().map(move |request| (*claim, request)));
        self.extend(&Vec::from_iter(steps), node, held, &[])
    }

    fn extend<'a>(
        &self,
        steps: &[(&'a Value, &'a Value)],
        node: &Value,
        held: &[Use<'_>],
        own: &[Use<'a>],
    ) -> bool {
        let Some(((claim, request), rest)) = steps.split_first() else {
            return true;
        };

        alternatives(request).iter().any(|wanted| {
            let matching = self.matching(wanted, node);
            let count = self.count(wanted, node);
            let mut subsets =
                (0..1_u32 << matching.len()).filter(|subset| subset.count_ones() as usize == count);

            subsets.any(|subset| {
                let mut own = own.to_vec();
                for (_, &device) in matching
                    .iter()
                    .enumerate()
                    .filter(|(bit, _)| subset >> bit & 1 == 1)
                {
                    let next = Use {
                        claim,
                        request: request["name"].text(),
                        wanted,
                        device,
                    };
                    if !self.allows(held, &own, &next) {
                        return false;
                    }
                    own.push(next);
                }
                self.extend(rest, node, held, &own)
            })
        })
    }

    /// Panics unless the allocation is one that the claim may have on the node. Adds it to `own`.
    pub fn check<'a>(
        &self,
        claim: &'a Value,
        allocation: &Value,
        node: &Value,
        held: &[Use<'_>],
        own: &mut Vec<Use<'a>>,
    ) {
        let mut results = allocation["devices"]["results"].items();

        for request in requests(claim) {
            let name = request["name"].text();
            let full_name = |wanted: &Value| {
                wanted["name"]
                    .as_str()
                    .map_or(name.to_owned(), |part| format!("{name}/{part}"))
            };
            let wanted = alternatives(request)
                .iter()
                .find(|wanted| results[0]["request"] == full_name(wanted))
                .unwrap();

            let mut matching = self.matching(wanted, node);
            for result in results.split_off(..self.count(wanted, node)).unwrap() {
                let is_it = |index: &usize| self.devices[*index].is_named_by(result);
                let device = matching.remove(
                    matching
                        .iter()
                        .position(is_it)
                        .expect("a device that does not match"),
                );
                let next = Use {
                    claim,
                    request: name,
                    wanted,
                    device,
                };

                assert!(self.allows(held, own, &next), "{result} for {claim}");
                assert_eq!(result["request"], full_name(wanted));
                assert_eq!(result["adminAccess"], wanted["adminAccess"]);
                if self.devices[device].json["allowMultipleAllocations"] == true {
                    assert_eq!(
                        gib(&result["consumedCapacity"]["memory"]),
                        self.takes(wanted, device)
                    );
                    assert!(result["shareID"].is_string());
                }
                own.push(next);
            }
        }
        assert!(results.is_empty(), "{allocation}");
    }
}
