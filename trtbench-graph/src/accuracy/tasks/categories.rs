//! Maps the categories of a COCO label file to the class numbers of a model.

use trtbench_protocol::error::{Result, bail};

/// The classes of the COCO data set, in the order in which detectors trained on it number them.
const COCO_NAMES: &str = "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,\
    fire hydrant,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,\
    backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,\
    baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,\
    apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,\
    dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,\
    refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush";
/// The COCO data set numbers its categories from 1, and skips these ids.
const UNUSED_COCO_IDS: [i64; 10] = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83];
const COCO_CLASS_COUNT: usize = 80;

/// One category of a label file.
pub struct Category {
    /// The category's id, or `None` if the id is not a whole number.
    pub id: Option<i64>,
    pub name: Option<String>,
    /// Whether any labelled box has this category.
    pub used: bool,
}

/// The categories of a label file, sorted by id. Those with no numeric id keep the file's order.
pub struct Categories(pub Vec<Category>);

impl Category {
    /// The class that has this category's name in a model trained on the COCO data set.
    fn coco_class(&self) -> Option<usize> {
        let name = self.name.as_ref()?.replace('_', " ");
        COCO_NAMES.split(',').position(|known| name.eq_ignore_ascii_case(known))
    }

    /// Whether the COCO data set has a category with this name and this id.
    fn has_coco_id(&self) -> bool {
        let Some(class) = self.coco_class() else { return false };
        let mut coco_ids = (1..).filter(|id| !UNUSED_COCO_IDS.contains(id));
        self.id == coco_ids.nth(class)
    }
}

impl Categories {
    /// Returns the model's class for each category. `class_count` is the number of the model's
    /// classes, if its output shows that number.
    pub fn classes(&self, class_count: Option<usize>) -> Result<Vec<usize>> {
        let categories = &self.0;
        let listed = categories.len();
        let in_order: Vec<usize> = (0..listed).collect();
        if class_count == Some(listed) {
            return Ok(in_order);
        }

        let is_coco_model = match class_count {
            Some(count) => count == COCO_CLASS_COUNT,
            None => categories.iter().all(Category::has_coco_id),
        };
        let by_name: Option<Vec<usize>> = categories.iter().map(Category::coco_class).collect();
        if is_coco_model && let Some(classes) = by_name {
            return Ok(classes);
        }

        if let Some(count) = class_count {
            // Some labelling tools put one extra category first, as the parent of all the others.
            if count + 1 == listed && !categories[0].used {
                return Ok(in_order.iter().map(|index| index.saturating_sub(1)).collect());
            }
            // One score too many may be an objectness score, which would be read as the first class.
            if count == listed + 1 || count == COCO_CLASS_COUNT + 1 {
                bail!(
                    "the output has {count} scores for each box, but the labels have {listed} categories";
                    "list each of the model's classes as a category; a layout with an objectness score is not supported"
                );
            }
        }

        let lists_first_classes = class_count.is_none_or(|count| count > listed)
            && (self.ids_count_up_from(0) || self.ids_count_up_from(1))
            && !(is_coco_model && self.contradicts_coco_order());
        if lists_first_classes || (class_count.is_none() && listed == COCO_CLASS_COUNT) {
            return Ok(in_order);
        }
        let classes = match class_count {
            Some(count) => format!("{count} classes"),
            None => "classes".to_owned(),
        };
        bail!(
            "the labels list {listed} categories, which cannot be matched to the model's {classes}";
            "list each of the model's classes as a category, with ids in the order of the classes"
        )
    }

    fn ids_count_up_from(&self, first: i64) -> bool {
        self.0.iter().zip(first..).all(|(category, id)| category.id == Some(id))
    }

    /// Whether some category is named like a COCO class, but is not at that class's position.
    fn contradicts_coco_order(&self) -> bool {
        let mut classes = self.0.iter().map(Category::coco_class).enumerate();
        classes.any(|(position, class)| class.is_some_and(|class| class != position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Maps categories with these ids and names. No box has the category 0.
    fn classes(listed: &[(i64, &str)], class_count: Option<usize>) -> Option<Vec<usize>> {
        let categories = listed.iter().map(|&(id, name)| Category {
            id: Some(id),
            name: Some(name.into()),
            used: id > 0,
        });
        Categories(categories.collect()).classes(class_count).ok()
    }

    #[test]
    fn a_partial_list_of_categories_is_matched_or_refused() {
        assert_eq!(COCO_NAMES.split(',').count(), COCO_CLASS_COUNT);
        for count in [Some(80), None] {
            let from_coco = [(3, "car"), (18, "dog"), (90, "toothbrush")];
            assert_eq!(classes(&from_coco, count), Some(vec![2, 16, 79]));
            assert_eq!(classes(&[(1, "a"), (2, "b")], count), Some(vec![0, 1]));
            assert_eq!(classes(&[(3, "a")], count), None);
        }
        assert_eq!(classes(&[(3, "car"), (18, "dog")], Some(2)), Some(vec![0, 1]));
        assert_eq!(classes(&[(0, "all"), (1, "a"), (2, "b")], Some(2)), Some(vec![0, 0, 1]));
        assert_eq!(classes(&[(1, "a"), (2, "b")], Some(3)), None);
    }
}
